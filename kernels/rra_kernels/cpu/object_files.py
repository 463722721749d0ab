"""Reads which outside symbols an object file needs. LLVM writes ELF, or on macOS Mach-O."""

import struct
from collections.abc import Iterator

_ELF_SYMBOL_TABLE, _MACH_O_SYMBOL_TABLE = 2, 2  # SHT_SYMTAB, LC_SYMTAB
_MACH_O_UNDEFINED = 1  # N_UNDF | N_EXT


def _name(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()


def _of_elf(code: bytes) -> Iterator[str]:
    start, size, count = struct.unpack_from("<Q10xHH", code, 40)
    sections = [struct.unpack_from("<4xI16xQQI", code, start + n * size) for n in range(count)]
    for kind, offset, length, names in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", code[offset : offset + length]):
                if name and not section:
                    yield _name(code, sections[names][1] + name)


def _of_mach_o(code: bytes) -> Iterator[str]:
    start = 32
    for _ in range(struct.unpack_from("<I", code, 16)[0]):
        kind, size, offset, count, names = struct.unpack_from("<5I", code, start)
        start += size
        if kind == _MACH_O_SYMBOL_TABLE:
            for name, flags in struct.iter_unpack("<IB11x", code[offset : offset + 16 * count]):
                if flags == _MACH_O_UNDEFINED:
                    yield _name(code, names + name).removeprefix("_")


def undefined_symbols(code: bytes) -> set[str]:
    """Returns the C names of the symbols that the object file uses and does not define."""
    readers = {b"\x7fELF\x02\x01": _of_elf, b"\xcf\xfa\xed\xfe": _of_mach_o}
    for magic, read in readers.items():
        if code.startswith(magic):
            return set(read(code)) - {"_GLOBAL_OFFSET_TABLE_"}  # which the linker makes
    raise ValueError("the object file is neither 64-bit, little-endian ELF nor Mach-O")
