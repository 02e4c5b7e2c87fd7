pub const ABILITIES: &[&crate::queue::Abilities] = &[];
pub fn open(
    _: &procx_crds::endpoint::AwsSqs,
    _: &super::Context,
) -> crate::Result<std::sync::Arc<dyn crate::queue::Queue>> {
    Err(crate::Error::setting("driver", "this driver is not written yet"))
}
