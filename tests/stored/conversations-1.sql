CREATE TABLE conversations (id TEXT PRIMARY KEY, updated_at TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE events (conversation TEXT NOT NULL, id INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (conversation, id));
PRAGMA application_id = 1416319597;
PRAGMA user_version = 1;
INSERT INTO conversations VALUES ('5f0c', '2026-12-25T12:00:00+00:00', CAST('{"id":"5f0c","agent":"claude","cwd":"/workspace","permissions":"ask","effort":null,"instructions":null,"title":"Greet me","session_id":"claude:0d2a","running":false,"updated_at":"2026-12-25T12:00:00Z"}' AS BLOB));
INSERT INTO events VALUES
  ('5f0c', 1, CAST('{"type":"prompt","text":"Greet me","images":0,"steer":false}' AS BLOB)),
  ('5f0c', 2, CAST('{"type":"text_delta","text":"Hello","parent_id":null}' AS BLOB)),
  ('5f0c', 3, CAST('{"type":"done","result":{"text":"Hello","output":null,"stop_reason":"done","denied":[],"usage":{"input_tokens":100,"cached_tokens":40,"cache_write_tokens":null,"output_tokens":20,"model_calls":1,"cost_usd":null},"duration":0.2,"changed_files":null,"session_id":"claude:0d2a","agent":"claude","model":null}}' AS BLOB));
