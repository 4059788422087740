"""Times image classification, detection and audio classification from files, on one thread.

Prints the command's CPU time, Pillow's time for the same preprocessing, and then the library's Go benchmarks:

    python -m benchmarks.jobs ./tflrun
"""

import argparse
import os
import resource
import subprocess
import tempfile
import timeit
import wave
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

IMAGE_SIZES = {"qvga.jpg": (320, 240), "720p.jpg": (1280, 720), "12mp.jpg": (4000, 3000)}
AUDIO_SECONDS = {"1s.wav": 1, "60s.wav": 60}
ROUND_COUNT = 3
COPY_COUNT = 10


def write_inputs(corpus: Path, directory: Path) -> None:
    """Enlarges a photograph, and adds the noise that gives it a camera's 2 bits per pixel."""
    random = np.random.default_rng(1)
    photograph = Image.fromarray(np.load(corpus / "ssd_mobilenet_uint8/input_0.npy")[0, 0])
    for name, (width, height) in IMAGE_SIZES.items():
        pixels = np.asarray(photograph.resize((width, height))) + random.integers(-8, 9, (height, width, 1), np.int16)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / name, quality=90)
    for name, seconds in AUDIO_SECONDS.items():
        with wave.open(str(directory / name), "wb") as output:
            output.setparams((2, 2, 44100, 0, "NONE", ""))
            output.writeframes(random.integers(-3000, 3000, 2 * 44100 * seconds, np.int16).tobytes())


def measure_cpu_ms(command: list[str | Path]) -> float:
    times = []
    for _ in range(ROUND_COUNT):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*command, "--threads", "1"], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(1e3 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))
    return min(times)


def preprocess_with_pillow(path: Path) -> None:
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))


def report_command(tflrun: Path, corpus: Path, directory: Path) -> None:
    classifier, detector, yamnet = (
        corpus / name / "model.tflite" for name in ("mobilenet_v2_int8", "ssd_mobilenet_uint8", "yamnet_int8")
    )
    for name in IMAGE_SIZES:
        path = directory / name
        first_ms = measure_cpu_ms([tflrun, classifier, path])
        further_ms = (measure_cpu_ms([tflrun, classifier, *[path] * (1 + COPY_COUNT)]) - first_ms) / COPY_COUNT
        detect_ms = measure_cpu_ms([tflrun, detector, path])
        draw_ms = measure_cpu_ms([tflrun, detector, path, "--draw", directory / "drawn.jpeg"])
        pillow_ms = 1e3 * min(timeit.repeat(partial(preprocess_with_pillow, path), number=1, repeat=COPY_COUNT))
        print(
            f"{name}, {path.stat().st_size // 1000} kB: classify {first_ms:.1f} ms, each further image "
            f"{further_ms:.1f} ms; detect {detect_ms:.1f} ms, with --draw {draw_ms:.1f} ms; Pillow {pillow_ms:.2f} ms"
        )
    for name in AUDIO_SECONDS:
        print(f"{name}: classify {measure_cpu_ms([tflrun, yamnet, directory / name]):.1f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tflrun", type=Path, help="the built command")
    parser.add_argument("--corpus", type=Path, default=Path("../shared/corpus"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(arguments.corpus, Path(directory))
        report_command(arguments.tflrun.resolve(), arguments.corpus, Path(directory))
        variables = {"TFLRUN_JOB_INPUTS": directory, "TFLRUN_CASES": str(arguments.corpus.resolve())}
        command = ["go", "test", "./benchmarks", "-run", "^$", "-bench", "Job", "-benchtime", "0.5s", "-cpu", "1"]
        subprocess.run(command, check=True, env=os.environ | variables)


if __name__ == "__main__":
    main()
