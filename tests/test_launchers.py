"""`leakline run -- LAUNCHER ...` warns, and gives the right command. The launchers here are scripts that echo."""

import shlex

import pytest

MOUNTS = '-v "$(command -v leakline)":/usr/local/bin/leakline:ro -v "$PWD/traces":/traces'


@pytest.fixture
def launch(leakline, tmp_path):
    def launch(line):
        name, *arguments = shlex.split(line)
        fake = tmp_path / name
        fake.write_text('#!/bin/sh\necho "$@"\nexit 7\n')
        fake.chmod(0o755)
        run = leakline.run(fake, *arguments, status=7)
        assert run.stdout == " ".join(arguments) + "\n"
        return run.stderr

    return launch


@pytest.mark.parametrize(
    "line, advice",
    [
        (
            "srun -N 2 python3.12 t.py -n 'a b'",
            "srun -N 2 leakline run --quiet -o SHARED_DIR -- python3.12 t.py -n 'a b'",
        ),
        ("srun ./train", "srun ... leakline run --quiet -o SHARED_DIR -- PROGRAM"),
        ("sbatch job.sh", "In the batch script, write: srun leakline run --quiet -o SHARED_DIR -- PROGRAM"),
        (
            "docker run --rm python python t.py",
            f"docker run {MOUNTS} --rm python leakline run -o /traces -- python t.py",
        ),
        ("kubectl exec pod -- torchrun t.py", "kubectl exec pod -- leakline run -- torchrun t.py"),
        ("ssh node 'python t.py'", "ssh node leakline run -- 'python t.py'"),
    ],
)
def test_a_launcher_runs_with_one_warning(launch, line, advice):
    [warning] = launch(line).splitlines()
    assert f"this traces {line.split()[0]} itself" in warning
    assert warning.endswith(advice)


def test_the_warning_hides_secrets(launch):
    warning = launch("docker run -e HF_TOKEN=hunter2 image python t.py")
    assert "HF_TOKEN=" in warning and "hunter2" not in warning


@pytest.mark.parametrize("line", ["docker build .", "torchrun t.py", "srunner python t.py"])
def test_other_commands_get_none(launch, line):
    assert launch(line) == ""
