"""Turns limits into confined commands. It knows no agent.

    agent --runs--> stand-in shell --socket--> supervisor, inside the sandbox --forks--> the real shell
    we <--lines--> keeper, outside --starts, for as long as there is work--> the sandbox

The stand-in hands over its arguments and its standard streams, and ends as the command does, so the agent sees an
ordinary child. All of a session's commands share one sandbox, where a server that one starts answers the next.
"""
