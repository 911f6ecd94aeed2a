//! Builds arrays of `pmix_info_t`. Rust owns all their memory, and libpmix copies what it keeps.

use std::ffi::CString;

use super::ffi::{self, Data, DataArray, DataType, Info, Value};

pub const SERVER_TMPDIR: &str = "pmix.srvr.tmpdir";
pub const SYSTEM_TMPDIR: &str = "pmix.sys.tmpdir";
pub const SERVER_NSPACE: &str = "pmix.srv.nspace";
pub const SERVER_RANK: &str = "pmix.srv.rank";
pub const HOSTNAME: &str = "pmix.hname";
pub const NODEID: &str = "pmix.nodeid";
pub const JOBID: &str = "pmix.jobid";
pub const UNIV_SIZE: &str = "pmix.univ.size";
pub const JOB_SIZE: &str = "pmix.job.size";
pub const JOB_NUM_APPS: &str = "pmix.job.napps";
pub const MAX_PROCS: &str = "pmix.max.size";
pub const NODE_MAP: &str = "pmix.nmap";
pub const PROC_MAP: &str = "pmix.pmap";
pub const TMPDIR: &str = "pmix.tmpdir";
pub const NSDIR: &str = "pmix.nsdir";
pub const TDIR_RMCLEAN: &str = "pmix.tdir.rmclean";
pub const PROC_INFO_ARRAY: &str = "pmix.pdata";
pub const RANK: &str = "pmix.rank";
pub const GLOBAL_RANK: &str = "pmix.grank";
pub const APPNUM: &str = "pmix.appnum";
pub const LOCAL_RANK: &str = "pmix.lrank";
pub const NODE_RANK: &str = "pmix.nrank";
pub const LOCAL_COLLECTIVE_STATUS: &str = "pmix.loc.col.st";

#[derive(Default)]
pub struct Attributes {
    infos: Vec<Info>,
    /// What `infos` points into. Moving these moves none of their heap memory.
    strings: Vec<CString>,
    arrays: Vec<(Box<DataArray>, Attributes)>,
}

impl Attributes {
    pub fn as_slice(&self) -> &[Info] {
        &self.infos
    }

    pub fn flag(self, key: &str, flag: bool) -> Attributes {
        self.with(key, ffi::BOOL, |data| data.flag = flag)
    }

    pub fn short(self, key: &str, number: u16) -> Attributes {
        self.with(key, ffi::UINT16, |data| data.uint16 = number)
    }

    pub fn number(self, key: &str, number: u32) -> Attributes {
        self.with(key, ffi::UINT32, |data| data.uint32 = number)
    }

    pub fn rank(self, key: &str, rank: u32) -> Attributes {
        self.with(key, ffi::PROC_RANK, |data| data.uint32 = rank)
    }

    pub fn text(mut self, key: &str, text: impl AsRef<[u8]>) -> Attributes {
        let before_nul = text.as_ref().split(|&byte| byte == 0).next().unwrap_or_default();
        self.strings.push(CString::new(before_nul).unwrap_or_default());
        let string = self.strings[self.strings.len() - 1].as_ptr();
        self.with(key, ffi::STRING, |data| data.string = string)
    }

    pub fn nested(mut self, key: &str, inner: Attributes) -> Attributes {
        let header = DataArray { kind: ffi::INFO, size: inner.infos.len(), array: inner.infos.as_ptr() };
        self.arrays.push((Box::new(header), inner));
        let array = &raw const *self.arrays[self.arrays.len() - 1].0;
        self.with(key, ffi::DATA_ARRAY, |data| data.array = array)
    }

    fn with(mut self, key: &str, kind: DataType, fill: impl FnOnce(&mut Data)) -> Attributes {
        let mut data = Data { whole: [0; 3] };
        fill(&mut data);
        self.infos.push(Info { key: ffi::fixed(key), flags: 0, value: Value { kind, data } });
        self
    }
}
