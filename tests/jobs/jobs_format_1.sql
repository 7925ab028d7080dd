-- A database as the first release wrote it. Every later release must open it, so never change this file.
PRAGMA user_version = 1;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    approval_id TEXT UNIQUE,
    project BLOB NOT NULL,
    owner TEXT NOT NULL,
    state TEXT NOT NULL,
    stop_wanted INTEGER NOT NULL DEFAULT 0,
    job TEXT NOT NULL
);
CREATE INDEX jobs_by_state ON jobs (state);
INSERT INTO jobs VALUES (1, '0a1b2c3d', NULL, CAST('/project' AS BLOB), '0011223344556677', 'failed', 0, '{
    "job_id": "0a1b2c3d", "state": "failed", "command": "exit 3", "cwd": "/project", "timeout": 600,
    "created_at": 1798200000000, "approval_id": null,
    "result": {"command": {"command": "exit 3", "stdout": "", "stderr": "", "exit_code": 3, "timed_out": false,
                           "truncated": false, "success": false, "error": "It exited with code 3."}}
}');
