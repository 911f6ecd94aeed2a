//! How far an agent has seen the cluster come. Replicas say it in a header of their answers, and the
//! agent says it back with each call, so that a replica can turn away one that is meant for another
//! cluster or was held up on its way.

use tonic::Request;
use tonic::metadata::MetadataMap;

const KEY: &str = "muster-seen";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    /// 0 before any cluster has answered.
    pub epoch: u32,
    /// The clock that request ids age by, in that epoch.
    pub request_clock: i64,
}

impl Seen {
    pub fn read(headers: &MetadataMap) -> Option<Self> {
        let (epoch, request_clock) = headers.get(KEY)?.to_str().ok()?.split_once('/')?;
        Some(Self { epoch: epoch.parse().ok()?, request_clock: request_clock.parse().ok()? })
    }

    pub fn write(self, headers: &mut MetadataMap) {
        let value = format!("{}/{}", self.epoch, self.request_clock);
        headers.insert(KEY, value.try_into().expect("digits are printable ASCII"));
    }

    pub fn stamp<T>(self, mut request: Request<T>) -> Request<T> {
        self.write(request.metadata_mut());
        request
    }
}
