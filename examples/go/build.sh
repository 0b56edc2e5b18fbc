#!/bin/sh
# Builds the example as FOLDER/protect, from Debian's or Ubuntu's Go packages, with no download.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?give a folder to build in}/src"
folder=$(cd "$1" && pwd)
protoc -I "$here/../../protos" --go_out="$folder/src" --go-grpc_out="$folder/src" \
    sfumato/v1/sfumato.proto
GO111MODULE=off GOPATH="$folder:/usr/share/gocode" go build -o "$folder/protect" "$here/main.go"
