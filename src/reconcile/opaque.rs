//! Frameworks that take much of the device at once and share it out themselves. A leak inside
//! such a pool changes nothing that can be seen from outside.

use crate::replay::sites::Sites;
use crate::replay::state::State;
use leakline_trace::{Bytes, Pool, StackId};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct OpaquePool {
    pub name: String,
    pub bytes: Bytes,
    /// The setting that shows what is inside.
    pub advice: &'static str,
}

struct Framework {
    name: &'static str,
    /// Parts of the path of a library or Python file on the allocating stack.
    paths: &'static [&'static str],
    /// For a pool that is made of tensors: a part of the name of the function that makes them.
    tensors_from: Option<&'static str>,
    advice: &'static str,
}

const FRAMEWORKS: [Framework; 3] = [
    Framework {
        name: "JAX",
        paths: &["/jaxlib/", "/jax_plugins/", "xla_cuda_plugin"],
        tensors_from: None,
        advice: "set XLA_PYTHON_CLIENT_ALLOCATOR=platform to see each array",
    },
    Framework {
        name: "TensorFlow",
        paths: &["libtensorflow", "_pywrap_tensorflow"],
        tensors_from: None,
        advice: "set TF_GPU_ALLOCATOR=cuda_malloc_async to see each tensor",
    },
    Framework {
        name: "vLLM's KV cache",
        paths: &["/vllm/"],
        tensors_from: Some("kv_cache"),
        advice: "no setting opens it; gpu_memory_utilization sets its size, and vLLM's own metrics give its use",
    },
];

impl Framework {
    fn made(&self, sites: &Sites, stack: StackId) -> bool {
        let is_its = |path: &str| self.paths.iter().any(|part| path.contains(part));
        let (python, native) = sites.catalog.stack(stack);
        let in_library = |(_, frame)| match frame {
            leakline_trace::Frame::Native { module, .. } => {
                sites.catalog.modules.get(&module).is_some_and(|module| is_its(&String::from_utf8_lossy(&module.path)))
            }
            leakline_trace::Frame::Python { .. } => false,
        };
        match self.tensors_from {
            None => sites.catalog.chain(native).any(in_library),
            Some(part) => sites
                .catalog
                .python_frames(python)
                .any(|frame| is_its(&frame.code.file) && frame.code.function.contains(part)),
        }
    }
}

/// A framework's pool counts from a tenth of the device: in tensors altogether, or else in single blocks, as with
/// its pool switched off the same library allocates each array by itself.
pub(crate) fn pools(state: &State, device: u8, total: Bytes, sites: &Sites) -> Vec<OpaquePool> {
    let least = (total / 10).max(1);
    let held_by = |framework: &Framework| {
        let accounts = state.accounts.iter().filter(|(account, (balance, _))| match framework.tensors_from {
            Some(_) => account.pool == Pool::CudaTensor(device),
            None => {
                [Pool::Direct(device), Pool::Managed(device)].contains(&account.pool)
                    && balance.bytes / balance.count.max(1) >= least
            }
        });
        let own = accounts.filter(|(account, _)| framework.made(sites, account.stack));
        let bytes = own.fold(0, |sum, (_, (balance, _))| balance.bytes.saturating_add(sum));
        (bytes >= least).then(|| OpaquePool { name: framework.name.to_owned(), bytes, advice: framework.advice })
    };
    FRAMEWORKS.iter().filter_map(held_by).collect()
}
