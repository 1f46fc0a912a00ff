"""The CPU's name and instruction sets. It takes over a second: never ask on the way to a launch."""

# The ones that decide how fast matrix code runs.
NOTABLE = (
    *("sse4_2", "avx", "avx2", "fma", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16"),
    *("avx_vnni", "amx_bf16", "amx_int8", "neon", "asimd", "sve", "sve2", "bf16", "i8mm", "vsx"),
)


def read_model() -> tuple[str, list[str]]:
    try:
        import cpuinfo

        info = cpuinfo.get_cpu_info()
    except Exception:  # on an architecture that it does not know, even the import raises
        info = {}
    flags = set(info.get("flags", ()))
    return info.get("brand_raw") or "unknown", [name for name in NOTABLE if name in flags]
