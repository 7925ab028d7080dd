#!/bin/bash
# Installs the compiler and the official SDK with which the tests build a host and an editor in TypeScript.
source "$(dirname "$0")/../component-steps.sh"

once node npm_packages typescript@5.9.3 @types/node@20 @agentclientprotocol/sdk@2.12.1 zod@4
