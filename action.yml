name: Tackroom
description: Review a pull request, or run a prompt, with any coding agent in a sandbox

inputs:
  agent:
    description: An agent such as claude or codex:MODEL, or several with commas as a failover chain. A review also takes an API, such as anthropic:MODEL
    required: true
  prompt:
    description: What the agent should do. Without one, it reviews the pull request or the push
    default: ""
  permissions:
    description: For a prompt, read-only or edit. Either runs commands, in the sandbox
    default: read-only
  until:
    description: For a prompt, a command that must pass before the agent is done
    default: ""
  base:
    description: For a review, the branch or commit to compare with, in place of the event's
    default: ""
  paths:
    description: For a review, the only files and folders to cover, one to a line
    default: ""
  exclude:
    description: For a review, patterns as in .gitignore for files to leave out, one to a line
    default: ""
  fail-on:
    description: For a review, the least severity that fails the step, of low, medium, high and critical
    default: ""
  args:
    description: More flags for `tackroom run` or `tackroom review`, one to a line, such as --timeout=600
    default: ""
  working-directory:
    description: The folder to work in
    default: .

outputs:
  answer:
    description: The agent's answer to the prompt
    value: ${{ steps.run.outputs.answer }}
  findings:
    description: How many findings the review has
    value: ${{ steps.run.outputs.findings }}
  sarif-file:
    description: The path of the review as SARIF
    value: ${{ steps.run.outputs.sarif-file }}
  exit-code:
    description: The command's exit code
    value: ${{ steps.run.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false
    # An input reaches a script only as a variable. With -I, Python imports nothing from the workspace.
    - id: install
      name: Install Tackroom
      shell: bash
      run: exec "$ACTION_PYTHON" -I "$GITHUB_ACTION_PATH/scripts/action.py" install
      env:
        ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_PROMPT: ${{ inputs.prompt }}
    - id: run
      name: Run the agent
      shell: bash
      run: exec "$ACTION_PYTHON" -I "$GITHUB_ACTION_PATH/scripts/action.py" run
      env:
        ACTION_PYTHON: ${{ steps.install.outputs.python }}
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_PERMISSIONS: ${{ inputs.permissions }}
        INPUT_UNTIL: ${{ inputs.until }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_EXCLUDE: ${{ inputs.exclude }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
