#!/bin/bash
# Installs the terminal that tests drive the chat in, and the pager that it opens.
source "$(dirname "$0")/../component-steps.sh"

system_program tmux tmux
system_program less less
