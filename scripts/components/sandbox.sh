#!/bin/bash
# bubblewrap, and what the sandbox's tests run inside it.
source "$(dirname "$0")/../component-steps.sh"

system_program bwrap bubblewrap
system_program curl curl
system_program unshare util-linux
