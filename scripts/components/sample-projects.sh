#!/bin/bash
# Unpacks the real projects that Shadow is put to work on. Nothing in them is installed.
source "$(dirname "$0")/../component-steps.sh"

once click pypi_source click 8.1.8
once express npm_source express@4.21.2
once semver debian_source librust-semver-dev 'usr/share/cargo/registry/semver-*'
once cobra debian_source golang-github-spf13-cobra-dev usr/share/gocode/src/github.com/spf13/cobra
