-- `vectors.sqlite` as released, with user_version 0. Never change this file: add another.
CREATE TABLE vectors (
    id INTEGER PRIMARY KEY, model TEXT NOT NULL, digest BLOB NOT NULL, vector BLOB NOT NULL,
    UNIQUE (model, digest)
);
CREATE INDEX by_age ON vectors (model, id, digest);
INSERT INTO vectors VALUES (1, 'model', X'0AADB76B1AD9B65A908F8B4F9071437D', X'9A99193FCDCC4C3F');
