#!/bin/bash
# The shells whose completion is tested, beside bash.
source "$(dirname "$0")/../component-steps.sh"

system_program zsh zsh
system_program fish fish
