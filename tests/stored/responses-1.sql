CREATE TABLE responses (
    id TEXT PRIMARY KEY, cwd TEXT NOT NULL, previous TEXT, session_id TEXT, used_at REAL NOT NULL,
    input TEXT NOT NULL, response TEXT NOT NULL
);
CREATE INDEX by_use ON responses (used_at);
CREATE INDEX by_session ON responses (session_id);
PRAGMA user_version = 1;
INSERT INTO responses VALUES (
    'resp_1', '/shop', NULL, NULL, 1798780000.0,
    '[{"role": "user", "content": "What is it?"}]',
    '{"id": "resp_1", "object": "response", "created_at": 1798780000, "status": "completed", "model": "fake",
      "instructions": null, "previous_response_id": null, "output": [{"id": "msg_1_0", "status": "completed",
      "type": "message", "role": "assistant", "phase": "final_answer",
      "content": [{"type": "output_text", "text": "A nut", "annotations": [], "logprobs": []}]}]}'
);
