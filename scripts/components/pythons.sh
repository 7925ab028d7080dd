#!/bin/bash
# Installs conda-forge's builds of the oldest and the newest supported Python. They lack some of the
# system calls that a distribution's build has.
source "$(dirname "$0")/../component-steps.sh"

once oldest conda_packages python=3.11
once newest conda_packages python=3.15
