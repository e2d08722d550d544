# Sourced after lib.sh.

# Sets $LEAKLINE_TEST_CUDA to a folder with NVIDIA's libcuda and nvcc (640 MB), for tests/test_real_driver.py.
nvidia_driver_and_compiler() {
    export LEAKLINE_TEST_CUDA="$cache/cuda"
    [ ! -x "$LEAKLINE_TEST_CUDA/bin/nvcc" ] && have micromamba || return 0
    say "installing NVIDIA's libcuda and nvcc"
    micromamba create --quiet -y -p "$LEAKLINE_TEST_CUDA" -c conda-forge \
        cuda-compat-impl cuda-nvcc-impl cuda-cudart-static >/dev/null ||
        say "NVIDIA's libcuda and nvcc could not be installed; their tests will skip"
}
