# Installs the other tools that leakline's outputs are tested against. Source it after lib.sh, and after
# python_packages. Their tests skip, with a reason, where this cannot install them.

# Unpacks Debian packages under $cache/$1. Installing Prometheus would start it as a service on every interface.
unpack_debian() {
    folder=$cache/$1
    shift
    [ ! -d "$folder" ] && have apt-get || return 0
    say "unpacking $*"
    rm -rf "$folder.new"
    mkdir -p "$folder.new"
    (
        cd "$folder.new"
        # Newer releases keep some files in packages that older ones lack.
        for package in "$@"; do apt-get download -qq "$package" 2>/dev/null || true; done
        for file in ./*.deb; do dpkg-deb --extract "$file" . && rm "$file" || exit 1; done
    ) 2>/dev/null && mv "$folder.new" "$folder" || say "$1 could not be unpacked; its tests will skip"
}

# PyTorch's snapshot viewer is in none of its wheels, so it is taken from Debian's source package.
unpack_memory_viz() {
    folder=$cache/memory-viz
    [ ! -d "$folder" ] && have apt-get || return 0
    say "unpacking PyTorch's snapshot viewer"
    rm -rf "$folder.new"
    mkdir -p "$folder.new/lists/partial"
    (
        cd "$folder.new"
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -1)
        echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
        set -- -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- \
            -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
        apt-get "$@" update && apt-get "$@" source --tar-only pytorch && mkdir viewer &&
            tar -xf pytorch_*.orig.tar.* -C viewer --wildcards --transform 's,.*/,,' '*/utils/viz/MemoryViz.js' &&
            mv viewer "$folder"
    ) >/dev/null 2>&1 || say "the viewer could not be unpacked; its tests will skip"
    rm -rf "$folder.new"
}

install_clients() {
    export LEAKLINE_TEST_CLIENTS="$cache"
    if have apt-get && ! { [ -d "$cache/prometheus" ] && [ -d "$cache/d3" ] && [ -d "$cache/memory-viz" ]; }; then
        apt-get update -qq 2>/dev/null || true
    fi
    unpack_debian prometheus prometheus promtool
    unpack_debian d3 node-d3
    unpack_memory_viz
    if [ ! -x "$cache/actionlint/bin/actionlint" ] && ! have actionlint && have micromamba; then
        say "installing actionlint"
        micromamba create --quiet -y -p "$cache/actionlint" -c conda-forge actionlint >/dev/null ||
            say "actionlint could not be installed; its test will skip"
    fi
    for version in 7.0.1 7.1.3; do
        [ -d "$cache/pytest-$version/_pytest" ] ||
            "$uv" pip install --quiet --compile-bytecode --python "$venv" --target "$cache/pytest-$version" "pytest==$version" ||
            say "pytest $version could not be installed; its tests will skip"
    done
}
