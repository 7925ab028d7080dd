#!/bin/bash
# The MCP project's reference server, which the tests reach on stdio and over HTTP.
source "$(dirname "$0")/../component-steps.sh"

once server npm_packages @modelcontextprotocol/server-everything@2026.8.31
