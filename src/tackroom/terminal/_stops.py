"""Why a turn that raised no error still has no complete answer, in the words that every front end uses."""

CUT_SHORT = {
    "max_tokens": "The answer was cut off at the model's limit of tokens. Ask for less, or tell the agent to go on.",
    "max_turns": "The agent stopped at its limit of steps. Tell it to go on.",
    "refusal": "The model declined to answer. Try other words, or another model.",
    "denied": "The agent stopped without an answer when a request was refused. Allow that, or tell it another way.",
}
