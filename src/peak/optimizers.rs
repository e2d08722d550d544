//! How much memory each kind of optimizer takes.

use leakline_trace::Space;
use leakline_trace::training::Optimizer;

pub(super) fn has(settings: &[String], name: &str) -> bool {
    settings.iter().any(|setting| setting == name)
}

/// How many copies of the trained weights an optimizer keeps. None for one that is not PyTorch's or a namesake.
pub(super) fn copies_of_state(optimizer: &Optimizer) -> Option<f64> {
    let is_on = |name| f64::from(has(&optimizer.enabled, name));
    match optimizer.class.as_str() {
        "SGD" => Some(is_on("momentum")),
        "RMSprop" => Some(1.0 + is_on("momentum") + is_on("centered")),
        "Adagrad" | "ASGD" | "Lion" | "Muon" => Some(1.0),
        "Adafactor" => Some(0.0),
        "Adadelta" | "Rprop" => Some(2.0),
        name if name.contains("8bit") => Some(0.5),
        name => name.contains("Adam").then(|| 2.0 + is_on("amsgrad")),
    }
}

/// On a GPU, PyTorch steps all the weights at once unless it is told otherwise, and needs one more copy of them.
pub(super) fn steps_all_at_once(optimizer: &Optimizer, space: Space) -> bool {
    let is_default = space.is_device() && !has(&optimizer.disabled, "foreach") && !has(&optimizer.disabled, "fused");
    let needs_copy =
        optimizer.class != "SGD" && optimizer.class != "Adafactor" || has(&optimizer.enabled, "weight_decay");
    needs_copy && !has(&optimizer.enabled, "fused") && (is_default || has(&optimizer.enabled, "foreach"))
}
