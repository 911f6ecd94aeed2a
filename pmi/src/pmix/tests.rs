//! Checks our declarations against libpmix's headers, and the errors for a library that will not do.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use super::ffi::{Data, DataArray, Info, Module, Proc, Value};
use super::library::{Library, check_version};
use super::{attributes, ffi};

#[test]
fn declarations_match_the_installed_headers() {
    let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output();
    let Some(flags) = flags.ok().filter(|output| output.status.success()) else {
        return println!("skipped: comparing with the PMIx headers (needs libpmix-dev and pkg-config)");
    };
    let mut facts = vec![format!("sizeof(pmix_server_module_t) <= {}", size_of::<Module>())];
    macro_rules! structure {
        ($ours:ty, $theirs:literal, $($field:ident $name:literal),*) => {
            $(facts.push(format!("offsetof({}, {}) == {}", $theirs, $name, offset_of!($ours, $field)));)*
        };
    }
    structure!(Proc, "pmix_proc_t", nspace "nspace", rank "rank");
    structure!(Info, "pmix_info_t", key "key", flags "flags", value "value");
    structure!(Value, "pmix_value_t", kind "type", data "data");
    structure!(DataArray, "pmix_data_array_t", kind "type", size "size", array "array");
    structure!(Module, "pmix_server_module_t", client_connected "client_connected",
        client_finalized "client_finalized", abort "abort", fence_nb "fence_nb", direct_modex "direct_modex");
    for (name, size) in [
        ("pmix_proc_t", size_of::<Proc>()),
        ("pmix_info_t", size_of::<Info>()),
        ("pmix_data_array_t", size_of::<DataArray>()),
        ("pmix_data_type_t", size_of::<ffi::DataType>()),
        ("pmix_status_t", size_of::<ffi::Status>()),
        ("((pmix_value_t *)0)->data", size_of::<Data>()),
    ] {
        facts.push(format!("sizeof({name}) == {size}"));
    }
    macro_rules! constants {
        ($module:ident, $fact:literal, $($name:ident)*) => {
            $(facts.push(format!($fact, stringify!($name), $module::$name));)*
        };
    }
    constants!(ffi, "(PMIX_{}) == {}", SUCCESS ERROR ERR_UNREACH ERR_BAD_PARAM ERR_NOT_FOUND OPERATION_SUCCEEDED
        RANK_WILDCARD BOOL STRING UINT16 UINT32 STATUS INFO DATA_ARRAY PROC_RANK);
    constants!(attributes, "!__builtin_strcmp(PMIX_{}, {:?})", SERVER_TMPDIR SYSTEM_TMPDIR SERVER_NSPACE SERVER_RANK
        HOSTNAME NODEID JOBID UNIV_SIZE JOB_SIZE JOB_NUM_APPS MAX_PROCS NODE_MAP PROC_MAP TMPDIR NSDIR TDIR_RMCLEAN
        PROC_INFO_ARRAY RANK GLOBAL_RANK APPNUM LOCAL_RANK NODE_RANK LOCAL_COLLECTIVE_STATUS);

    let mut source = String::from("#include <stddef.h>\n#include <pmix_server.h>\n");
    facts.iter().for_each(|fact| writeln!(source, "_Static_assert({fact}, {fact:?});").unwrap());
    let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&file, source).unwrap();
    let flags = String::from_utf8(flags.stdout).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").args(flags.split_whitespace()).arg(file.path()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_missing_or_foreign_library_is_named() {
    let error = |name: &str| Library::load_from(name.as_ref()).err().unwrap().to_string();
    assert_eq!(error("libpmix.so.absent"), "--mpi=pmix needs libpmix.so.absent on every node");
    assert_eq!(error("libc.so.6"), "libpmix has no PMIx_Get_version");
}

#[test]
fn only_known_major_versions_are_accepted() {
    assert!(check_version("OpenPMIx 4.2.2 (PMIx Standard: 4.2, Stable ABI: 0.0, Provisional ABI: 0.0)").is_ok());
    assert_eq!(check_version("3.2.3").unwrap_err().to_string(), "--mpi=pmix needs libpmix 4 to 5, but found 3.2.3");
    assert!(check_version("OpenPMIx 40.0.0").is_err());
    assert!(check_version("unknown").is_err());
}
