//! Whose code a file holds, judged by its path alone, so that the answer is the same on any machine.

/// In order of how much the user can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Origin {
    User,
    Package,
    /// PyTorch, the standard library, system libraries and generated files.
    Platform,
}

/// The file name of the frame that stands for all the library code that an `import` runs.
pub const IMPORT_FILE: &str = "<import>";
/// The file name of the frame that stands for the callers of a stack that the table had no room for.
pub const SHORTENED_FILE: &str = "<frames left out>";

fn installed_package(path: &str) -> Option<&str> {
    let after = ["/site-packages/", "/dist-packages/"].iter().find_map(|marker| Some(path.rsplit_once(marker)?.1))?;
    after.split('/').next()
}

fn in_standard_library(path: &str) -> bool {
    path.match_indices("/python3").any(|(at, _)| {
        let version = path[at + "/python3".len()..].split('/').next().unwrap_or_default();
        (path[..at].ends_with("/lib") || path[..at].ends_with("/lib64"))
            && version.trim_end_matches(".zip").chars().all(|c| c.is_ascii_digit() || ".t".contains(c))
    })
}

/// Inductor's files, in a cache folder of any name: `xy/cxy….py`.
fn is_named_by_hash(path: &str) -> bool {
    let mut parts = path.rsplit('/');
    let (stem, folder) = (parts.next().unwrap_or_default().split('.').next().unwrap_or_default(), parts.next());
    stem.len() >= 40 && stem.bytes().all(|byte| byte.is_ascii_alphanumeric()) && stem.get(1..3) == folder
}

pub fn of_python_file(path: &str) -> Origin {
    if let Some(package) = installed_package(path) {
        return if package == "torch" { Origin::Platform } else { Origin::Package };
    }
    let typed_in = ["<string>", "<stdin", "<python-input", "<ipython-input"];
    let generated = path.starts_with('<') && !typed_in.iter().any(|start| path.starts_with(start));
    let compiled = ["/torchinductor_", "/torch_compile_cache/", "/.triton/"].iter().any(|part| path.contains(part));
    if generated || compiled || is_named_by_hash(path) || path.is_empty() || in_standard_library(path) {
        Origin::Platform
    } else {
        Origin::User
    }
}

pub fn of_native_module(path: &str) -> Origin {
    let name = path.rsplit('/').next().unwrap_or(path);
    let runtime = ["libc.", "libc-", "ld-", "libstdc++", "libc++", "libgcc", "libpthread", "libgomp", "libffi"];
    let stack = ["libpython", "python", "libcuda.", "libcudart", "libtorch", "libc10", "libleakline"];
    if runtime.iter().chain(&stack).any(|start| name.starts_with(start)) || path.is_empty() {
        return Origin::Platform;
    }
    let system = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/bin/", "/bin/", "/usr/local/cuda"];
    let nvidia = ["libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse", "libcurand", "libnccl", "libnv"];
    let environment = ["conda/", "conda3/", "/envs/", "/.pyenv/"].iter().any(|part| path.contains(part));
    let shared = system.iter().any(|start| path.starts_with(start)) || nvidia.iter().any(|n| name.starts_with(n));
    match of_python_file(path) {
        Origin::User if shared || environment => Origin::Package,
        origin => origin,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_files() {
        for (path, origin) in [
            ("/home/a/train.py", Origin::User),
            ("/home/a/lib/python3_tools/x.py", Origin::User),
            ("<string>", Origin::User),
            ("/usr/lib/python3.12/json/decoder.py", Origin::Platform),
            ("/v/lib/python3.12/site-packages/torch/nn/modules/linear.py", Origin::Platform),
            ("/v/lib/python3.12/site-packages/torchvision/io.py", Origin::Package),
            ("/tmp/torchinductor_a/xy/cxy.py", Origin::Platform),
            ("<frozen runpy>", Origin::Platform),
            ("/cache/ab/cab3kz7q5w6ehv2xl4nrt7ymd2pjsu5gfo3ci6wqa4vbe7hlx2kn.py", Origin::Platform),
        ] {
            assert_eq!(of_python_file(path), origin, "{path}");
        }
    }

    #[test]
    fn native_modules() {
        assert_eq!(of_native_module("/home/a/a.out"), Origin::User);
        assert_eq!(of_native_module("/usr/lib/x86_64-linux-gnu/libz.so.1"), Origin::Package);
        assert_eq!(of_native_module("/opt/any/libstdc++.so.6"), Origin::Platform);
    }
}
