//! Readable names for C++ and Rust symbols.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

/// A name that is not mangled comes back as it is. A clone keeps its suffix, as in `f(int).isra.0`.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return symbol.into();
    }
    if let Some(name) = rust(symbol) {
        return name.into();
    }
    let (mangled, suffix) = symbol.split_at(symbol.find(['.', '@']).unwrap_or(symbol.len()));
    cpp(mangled).map_or(symbol.into(), |name| (name + suffix).into())
}

fn rust(symbol: &str) -> Option<String> {
    let (mangled, suffix) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    let name = rustc_demangle::try_demangle(mangled).ok()?;
    let without_hash = format!("{name:#}");
    // C++ variables look like old Rust names, except that they have no hash to drop.
    (symbol.starts_with("_R") || without_hash != name.to_string()).then(|| without_hash + suffix)
}

/// Prefers the system's demangler, whose spelling users know from gdb and `nm -C`.
fn cpp(mangled: &str) -> Option<String> {
    mangled.starts_with("_Z").then_some(())?;
    libstdcxx(mangled).or_else(|| cpp_demangle::Symbol::new(mangled).ok()?.demangle().ok())
}

type CxaDemangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

fn libstdcxx(mangled: &str) -> Option<String> {
    static DEMANGLER: OnceLock<Option<CxaDemangle>> = OnceLock::new();
    // SAFETY: the names are C strings, the library is never unloaded, and the type is the one
    // that the C++ ABI gives `__cxa_demangle`.
    let demangler = (*DEMANGLER.get_or_init(|| unsafe {
        let library = libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            log::debug!("libstdc++.so.6 cannot be loaded, so the built-in demangler is used");
            return None;
        }
        let function = libc::dlsym(library, c"__cxa_demangle".as_ptr());
        std::mem::transmute::<*mut c_void, Option<CxaDemangle>>(function)
    }))?;
    let mangled = CString::new(mangled).ok()?;
    // SAFETY: given no buffer, it returns null or a C string from `malloc`, which is freed here.
    unsafe {
        let name = demangler(mangled.as_ptr(), std::ptr::null_mut(), std::ptr::null_mut(), &mut 0);
        let copy = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned());
        libc::free(name.cast());
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names() {
        for (symbol, name) in [
            ("i", "i"),
            ("_Zbroken", "_Zbroken"),
            ("_Run", "_Run"),
            ("_Z5parsePKc", "parse(char const*)"),
            ("_Z5parsePKc@plt", "parse(char const*)@plt"),
            ("_ZL1fi.isra.0", "f(int).isra.0"),
            ("_ZN4demo4work17h0123456789abcdefE", "demo::work"),
            ("_ZN4demo4work17h0123456789abcdefE.llvm.123", "demo::work"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
