/// Reviews and watch events are many small allocations, which took a seventh of the server's time in glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    stallgate::run()
}
