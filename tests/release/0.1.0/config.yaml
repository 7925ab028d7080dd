# Every key, and none at its default.
trusted_workspaces:
- /srv/projects/shop
- "~/code/café: notes"
tool_timeout_seconds: 900

code_intel:
  lsp: false
  diagnostics_on_edit: no  # YAML 1.1
  diagnostics_wait_ms: 5000
  lsp_idle_minutes: 30
  max_servers: 2
  servers:
    python: {command: pylsp}
    typescript: {command: typescript-language-server, args: [--stdio]}
    rust: {command: /opt/rust/bin/rust-analyzer}
    go: &wrapped
      command: run-server
      args: ["--port", "0"]
    c: *wrapped
  repo_map_tokens: 2048
  semantic_search: off
  embedding_model: bge-small
  llama_server: /opt/llama/bin/llama-server
  offline: true
