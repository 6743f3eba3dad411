#!/bin/bash
# Bootstrap action. Amazon Linux 2023 has .NET 8 and no Mono.
set -euo pipefail
sudo dnf install --assumeyes dotnet-runtime-8.0
