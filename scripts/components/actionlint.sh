#!/bin/bash
# The linter of GitHub's workflows.
source "$(dirname "$0")/../component-steps.sh"

once conda conda_packages actionlint
