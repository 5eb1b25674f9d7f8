name: masklint
description: Find padding masks that are lost or misused in Keras code
branding:
  icon: eye
  color: red

inputs:
  paths:
    description: Files and folders to check, one to a line
    default: .
  args:
    description: More options for `masklint check`, such as `--strict`, separated by spaces
    default: ""
  sarif-file:
    description: Also write a SARIF report to this file
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.15"
        update-environment: false # The job's later steps keep their own Python.
    - name: Install masklint
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/masklint"
        "$RUNNER_TEMP/masklint/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Run masklint
      shell: bash
      # Inputs arrive through the environment, so that the shell never reads them as code.
      env:
        MASKLINT_PATHS: ${{ inputs.paths }}
        MASKLINT_ARGS: ${{ inputs.args }}
        MASKLINT_SARIF: ${{ inputs.sarif-file }}
      run: |
        paths=()
        while IFS= read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<< "$MASKLINT_PATHS"
        read -ra options <<< "${MASKLINT_ARGS//$'\n'/ }"
        check=("$RUNNER_TEMP/masklint/bin/masklint" check "${options[@]}")
        if [ -n "$MASKLINT_SARIF" ]; then
          "${check[@]}" --format sarif --output-file "$MASKLINT_SARIF" -- "${paths[@]}" || [ $? -eq 1 ]
        fi
        "${check[@]}" --format github -- "${paths[@]}"
