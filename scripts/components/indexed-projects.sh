#!/bin/bash
# Installs Universal Ctags, and unpacks a real project in each language that the index parses.
source "$(dirname "$0")/../component-steps.sh"

system_program ctags-universal universal-ctags
once django pypi_source django 5.2.7
once axios npm_source axios@1.15.0 lib
once rxjs npm_source rxjs@7.8.1 src
once hiredis npm_source hiredis@0.5.0 deps/hiredis
once cordova-android npm_source cordova-android@13.0.0 framework/src
once tokio debian_source librust-tokio-dev 'usr/share/cargo/registry/tokio-*/src'
once gin debian_source golang-github-gin-gonic-gin-dev usr/share/gocode/src/github.com/gin-gonic/gin
once nlohmann-json debian_source nlohmann-json3-dev usr/include/nlohmann
once rack debian_source ruby-rack 'usr/share/rubygems-integration/all/gems/rack-*/lib'
once twig debian_source php-twig usr/share/php/Twig
once pythonnet pypi_source pythonnet 3.0.5
once expo-modules-core npm_source expo-modules-core@2.2.3
once dracut debian_source dracut-core usr/lib/dracut
once requests pypi_source requests 2.32.3
