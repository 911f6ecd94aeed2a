fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let schema = protox::compile(["identity.proto", "log.proto", "policy.proto"], ["schema"])?;
    let net = std::env::var_os("CARGO_FEATURE_NET").is_some();
    // A million queued jobs have none of these, so each should cost them only a pointer.
    let rare = ["run", "ending", "previous_ending", "claim"];
    rare.iter()
        .fold(tonic_prost_build::configure(), |builder, field| builder.boxed(format!(".muster.v1.JobRecord.{field}")))
        .build_client(net)
        .build_server(net)
        .codec_path("crate::net::codec::Codec")
        .bytes(".")
        .btree_map(".")
        .boxed(".muster.v1.Ending.breach")
        .type_attribute(".muster.v1.Allowance", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".muster.v1.RunId", "#[derive(PartialOrd, Ord)]")
        .compile_fds(schema)?;
    Ok(())
}
