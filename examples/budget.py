"""Stop an agent at a number of tokens, and keep what it had so far."""

import tackroom

try:
    print(tackroom.run_sync("claude", "Explain every module of this project", token_budget=50_000).text)
except tackroom.BudgetExceeded as error:
    print(error)
    if error.partial:
        print("To go on, pass resume =", error.partial.session_id)
