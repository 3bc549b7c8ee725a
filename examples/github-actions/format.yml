# Runs a pull request's own formatter in a jail, and keeps what it would change as a patch.
# Set the repository variable SUBJAIL_GIT_URL to where you get subjail from.
name: Format
on: pull_request
permissions:
  contents: read

jobs:
  format:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install subjail
        env:
          SUBJAIL_GIT_URL: ${{ vars.SUBJAIL_GIT_URL }}
        run: cargo install --locked --git "$SUBJAIL_GIT_URL" subjail
      - name: Let it create user namespaces
        run: subjail doctor --fix --yes
      - name: Run the formatter
        run: subjail run -w --timeout 10m --name format -- ./format.sh
      - name: Keep its changes
        run: subjail diff format >"$RUNNER_TEMP/format.patch"
      - uses: actions/upload-artifact@v4
        with:
          name: format
          path: ${{ runner.temp }}/format.patch
