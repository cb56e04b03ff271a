use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Fails only if there is a provider already, and nothing has run that could install one.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    weir::cli::main()
}
