"""Every command, in the order of `shadow --help`. A command's module is imported only when it runs."""

# name: ("module.function" in this package, what it does, an example)
COMMANDS = {
    # Chats
    "serve": ("daemon.serve", "Speak the protocol on stdin and stdout", "shadow serve < requests.jsonl"),
    "tools": ("daemon.tools", "Print the eight tools' definitions as JSON", "shadow tools | jq '.[].name'"),
    "daemon": ("daemon.daemon", "Start, stop or look at your daemon", "shadow daemon status --json"),
    # Finding code
    # Checking code
    # Components
    # The project
}
