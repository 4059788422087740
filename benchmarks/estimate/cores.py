"""The ARM64 cores that can be estimated."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Core:
    """A core. Both runtimes select their microkernels by `part_number` and the features of `qemu_cpu`."""

    name: str
    qemu_cpu: str
    mca_cpu: str
    part_number: int
    features: str


_BASE_FEATURES = "fp asimd evtstrm crc32 cpuid"
_DOT_FEATURES = f"{_BASE_FEATURES} atomics fphp asimdhp asimdrdm asimddp"

# QEMU 7.2 has no Cortex-A55, whose features are those of the A76. LLVM's closest model for the A76 is the Neoverse N1.
CORES = {
    core.name: core
    for core in (
        Core("a53", qemu_cpu="cortex-a53", mca_cpu="cortex-a53", part_number=0xD03, features=_BASE_FEATURES),
        Core("a72", qemu_cpu="cortex-a72", mca_cpu="cortex-a72", part_number=0xD08, features=_BASE_FEATURES),
        Core("a55", qemu_cpu="cortex-a76", mca_cpu="cortex-a55", part_number=0xD05, features=_DOT_FEATURES),
        Core("a76", qemu_cpu="cortex-a76", mca_cpu="neoverse-n1", part_number=0xD0B, features=_DOT_FEATURES),
    )
}
