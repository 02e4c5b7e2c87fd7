pub const ABILITIES: &[&crate::queue::Abilities] = &[];
pub fn open_list(
    _: &procx_crds::endpoint::RedisList,
    _: &super::Context,
) -> crate::Result<std::sync::Arc<dyn crate::queue::Queue>> {
    Err(crate::Error::setting("driver", "this driver is not written yet"))
}
pub fn open_pubsub(
    _: &procx_crds::endpoint::RedisPubsub,
    _: &super::Context,
) -> crate::Result<std::sync::Arc<dyn crate::queue::Queue>> {
    Err(crate::Error::setting("driver", "this driver is not written yet"))
}
pub fn open_stream(
    _: &procx_crds::endpoint::RedisStream,
    _: &super::Context,
) -> crate::Result<std::sync::Arc<dyn crate::queue::Queue>> {
    Err(crate::Error::setting("driver", "this driver is not written yet"))
}
