use super::*;

#[test]
fn readable_names() {
    let (whole, unscoped) = (Some(Fit::Undecorated), Some(Fit::WithoutScope));
    for (wanted, name, fit) in [
        ("f", "f.constprop.0.isra.0", whole),
        ("f", "of", None),
        ("parse(char const *)", "parse(char const*)", Some(Fit::Exact)),
        ("parse(int)", "parse(char const*)", None),
        ("ns::twice", "int ns::twice<ns::job>(int)", whole),
        ("twice<ns::job>", "int ns::twice<ns::job>(int)", unscoped),
        ("job", "int ns::twice<ns::job>(int)", None),
        ("hidden", "(anonymous namespace)::hidden(int)", whole),
        ("Box::get", "Box<int>::get[abi:cxx11]() const", whole),
        ("Box<int>::get", "ns::Box<int>::get[abi:cxx11]<long>(long)", unscoped),
        ("Box<long>::get", "Box<int>::get() const", None),
        ("Box::get", "Box[abi:v2]<int>::get()", whole),
        ("Box", "Box<int>::get()", None),
        ("f(int)", "f(int) [clone .isra.0]", whole),
        ("demo::run", "demo::run::{{closure}}", None),
        ("demo::run", "demo::run::{closure#0}", None),
        ("operator()", "run(int)::{lambda(int, char)#1}::operator()(int) const", unscoped),
        ("[unknown]", "n", None),
        ("mem*@plt", "memcpy@plt", Some(Fit::Glob)),
        ("mem*", "memcpy@plt", None),
        ("operator<", "A::operator<(A const&)", unscoped),
        ("operator()", "A::operator()(int)", unscoped),
        ("run", "run(int)::{lambda(int)#1}::operator()(int) const", None),
        ("Square::area", "<demo::Square as demo::Shape>::area", unscoped),
        ("site_[a-c]*", "site_const", Some(Fit::Glob)),
        ("site_[!c]*", "site_const", None),
        ("*int*", "parse(int)", None),
        ("é", "operatoré(é)", None),
    ] {
        assert_eq!(Pattern::new(wanted).fit(name, ""), fit, "{wanted} for {name}");
    }
}

#[test]
fn names_of_other_languages_and_of_generated_code() {
    let (whole, unscoped) = (Some(Fit::Undecorated), Some(Fit::WithoutScope));
    for (wanted, name, fit) in [
        ("fib", "JS:*fib /my app/app.js:3:12", whole),
        ("fib", "JS:*'fib file:///app.mjs:3:12", whole),
        ("fib", "JS:~fib", whole),
        ("fib", "LazyCompile:*fib app.js:3", whole),
        ("fib", "JS:^Maths.fib node:internal/x:1:1", unscoped),
        ("JS:*fib", "JS:*fib /app.js:3:12", whole),
        ("get size", "JS:+get size /app.js:3:12", whole),
        ("fi*", "JS:~fib /app.js:3:12", Some(Fit::Glob)),
        ("fib", "JS:*fibs /fib.js:3:12", None),
        ("fib", "JS:~ /fib:1:1", None),
        ("fib", "py::fib:/x.py", whole),
        ("py::fib", "py::fib:/x.py", whole),
        ("outer.fib", "py::outer.<locals>.fib:/x.py", whole),
        ("fib", "py::Maths.fib:<string>", unscoped),
        ("py", "py::fib:/x.py", None),
        ("fib", "int Foo.fib(int)", unscoped),
        ("Foo.fib", "java.lang.String[] a.Foo.fib(java.lang.String)", unscoped),
        ("String", "java.lang.String a.Foo.fib(java.lang.String)", None),
        ("Foo.fib", "LFoo;fib(I)I", whole),
        ("a.Foo::fib", "La/Foo;::fib", whole),
        ("fib", "La/Foo;fib(La/Bar;)I", unscoped),
        ("heavy", "main.heavy", unscoped),
        ("main", "main.heavy", Some(Fit::BeforeDot)),
        ("main.heavy", "main.heavy.func1", None),
        ("runtime.memmove", "runtime.memmove.abi0", whole),
        ("worker.run", "main.(*worker).run", unscoped),
        ("(*worker).run", "main.(*worker).run", unscoped),
        ("json.Marshal", "encoding/json.Marshal", unscoped),
        ("List.Push", "main.(*List[go.shape.[]int]).Push", unscoped),
        ("hea*", "main.heavy", Some(Fit::Glob)),
        ("heavy", "Calc.heavy_271", unscoped),
        ("Calc.heavy", "Calc.heavy_271", whole),
        ("cold", "f.cold", None),
        ("f", "f.avx2", whole),
        ("f", "f.fma", Some(Fit::BeforeDot)),
        ("serve", "net::serve(int).actor", unscoped),
        ("actor", "net::serve(int).actor", None),
        ("churn", "demo::churn::<u8>", unscoped),
        ("demo::churn<u8>", "demo::churn::<u8>", whole),
        ("churn<u8>", "demo::churn::<u32>", None),
        ("Big::get", "Big<Pair<…> >::get() [cut 0123456789abcdef]", whole),
    ] {
        assert_eq!(Pattern::new(wanted).fit(name, ""), fit, "{wanted} for {name}");
    }
}

#[test]
fn only_the_instance_that_debug_information_added_is_dropped() {
    for (name, mangled, in_symbol) in [
        ("a::f::<fn(u8) -> Vec<u8>>", "_ZN", "a::f"),
        ("<a::B<T> as C>::f::<u8>", "_ZN", "<a::B<T> as C>::f"),
        ("a::<impl B for u8>::f", "_ZN", "a::<impl B for u8>::f"),
        ("a::drop_in_place<u8>", "_ZN", "a::drop_in_place<u8>"),
        ("a::f::<u8>", "_R", "a::f::<u8>"),
    ] {
        let function =
            Function { name: name.into(), mangled: mangled.into(), ..Function::default() };
        assert_eq!(name_in_symbol(&function), in_symbol);
    }
}

#[test]
fn files_match_by_whole_components() {
    assert!(file_matcher("./src/a.c")("/x/src/a.c") && file_matcher("*.h")("/x/a.h"));
    assert!(!file_matcher("a.c")("/x/data.c"));
}
const NAMES: [&str; 14] = [
    "parse(int)",
    "parse(char const*)",
    "parser_init",
    "by_field.isra.0",
    "void ns::run<ns::job>(int)",
    "left = right",
    "(anonymous namespace)::hidden()",
    "text::count(int)@plt",
    "__grid_MOD_relax.constprop.0",
    "mesh_mp_relax_",
    "_QMgridPsmooth",
    "norm_",
    "dot_",
    "dot",
];

fn find(wanted: &str) -> Result<Vec<usize>, NoSuchFunction> {
    find_by_name(wanted, NAMES.iter().enumerate().map(|(index, name)| (index, *name, "")))
}

#[test]
fn the_closest_kind_of_match_wins() {
    assert_eq!(find("parse(int)").unwrap(), [0]);
    assert_eq!(find("parse").unwrap(), [0, 1]);
    assert_eq!(find("by_field").unwrap(), [3]);
    assert_eq!(find("run").unwrap(), [4]);
    assert_eq!(find("ns::run").unwrap(), [4]);
    assert_eq!(find("right").unwrap(), [5]);
    assert_eq!(find("hidden").unwrap(), [6]);
    assert!(find("job").is_err());
}

#[test]
fn a_stub_is_not_its_function() {
    assert!(find("count").is_err() && find("text::count(int)").is_err());
    assert_eq!(find("count@plt").unwrap(), [7]);
    assert_eq!(find("text::count(int)@plt").unwrap(), [7]);
}

#[test]
fn fortran_procedures_go_by_their_source_names() {
    assert_eq!(find("relax").unwrap(), [8, 9]);
    assert_eq!(find("Grid::RELAX").unwrap(), [8]);
    assert_eq!(find("smooth").unwrap(), [10]);
    assert_eq!(find("NORM").unwrap(), [11]);
    assert_eq!(find("dot").unwrap(), [13]);
    assert!(find("mesh::smooth").is_err());
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    assert!(find("parser_int").unwrap_err().to_string().contains("are:\n  parser_init"));
}

#[test]
fn a_module_may_be_named_without_its_version_or_by_a_glob() {
    let fits = |name| names_module(name, Path::new("/absent/libm.so.6.1"));
    let names = ["libm", "libm.so", "libm.so.6", "libm.so.6.1", "*", "lib?.so*", "/absent/*"];
    assert_eq!(names.map(fits), [true; 7]);
    assert_eq!(["lib", "libm.so.61", "m", "libc*"].map(fits), [false; 4]);
}
