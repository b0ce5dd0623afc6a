//! The driver's functions, for code that must owe nothing to the binding that it judges.

/// Looks a driver function up, and gives a closure that calls it and checks its status.
macro_rules! bind {
    ($driver:expr, $name:ident($($argument:ident: $type:ty),*)) => {{
        let name = stringify!($name);
        let function = $driver.get::<unsafe extern "C" fn($($type),*) -> i32>(name.as_bytes())?;
        move |$($argument: $type),*| -> crate::Result<()> {
            match function($($argument),*) {
                0 => Ok(()),
                status => Err(format!("{name} failed with status {status}").into()),
            }
        }
    }};
}
pub(crate) use bind;
