# goreleaser release --snapshot --clean writes the archives to dist/.
version: 2
project_name: tflrun

builds:
  - main: ./cmd/tflrun
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets:
      - linux_amd64_v1
      - linux_arm64_v8.0
      - linux_arm_6 # also runs on ARMv7
      - linux_riscv64_rva20u64
      - darwin_amd64_v1
      - darwin_arm64_v8.0
      - windows_amd64_v1
      - windows_arm64_v8.0

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE, README*, docs/*]

checksum:
  name_template: checksums.txt
