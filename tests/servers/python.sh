# shellcheck shell=bash disable=SC2154
# The other programs' libraries in tests/python/requirements.txt. KEYWEIR_TEST_PYTHON is the interpreter that has them.

python_folder=$cache/python-$(cksum <"$root/tests/python/requirements.txt" | cut -d ' ' -f 1)
export KEYWEIR_TEST_PYTHON=$python_folder/bin/python
if [[ ! -f $python_folder/installed ]]; then
    echo "Fetching Python's packages into $python_folder" >&2
    python3 -m venv --clear "$python_folder" || fail "Python 3.11 or later is needed; on Debian, install python3-venv"
    "$KEYWEIR_TEST_PYTHON" -m pip install --quiet --requirement "$root/tests/python/requirements.txt" >&2
    touch "$python_folder/installed"
fi
