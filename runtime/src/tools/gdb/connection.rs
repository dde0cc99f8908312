//! The socket to GDB, which is one of the descriptors that the guest cannot see.

use std::io::{self, IsTerminal, Read};
use std::net::{Ipv4Addr, TcpListener};

use gdbstub::conn::Connection;

use crate::host::{Sysno, address_of_mut, system_call};
use crate::linux::{Hidden, Role};

/// Waits for GDB on a port of the loopback interface. Whoever connects can do all that the guest can.
pub fn accept(port: u16, hidden: &Hidden) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    if port == 0 || io::stderr().is_terminal() {
        crate::tools::warn(format_args!("waiting for GDB: target remote {}", listener.local_addr()?));
    }
    let (stream, _) = listener.accept()?;
    stream.set_nodelay(true)?;
    hidden.keep(Role::Debugger, &stream);
    Ok(())
}

pub struct Socket<'a> {
    pub hidden: &'a Hidden,
    pub unsent: Vec<u8>,
    /// Whether what is written is dropped.
    pub is_muted: bool,
}

impl Socket<'_> {
    /// Whether [`Self::receive`] would not wait.
    pub fn is_ready(&self) -> bool {
        let Some(fd) = self.hidden.get(Role::Debugger) else { return true };
        let mut question = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: the call fills in `question`.
        unsafe { system_call(Sysno::poll, [address_of_mut(&mut question), 1, 0]) == Ok(1) }
    }

    /// The next bytes, unless GDB has gone.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut bytes = [0; 4096];
        let length = self.hidden.file(Role::Debugger)?.read(&mut bytes).ok().filter(|&length| length > 0)?;
        Some(bytes[..length].into())
    }
}

impl Connection for Socket<'_> {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.unsent.extend((!self.is_muted).then_some(byte));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.hidden.try_write(Role::Debugger, &std::mem::take(&mut self.unsent))
    }
}

/// A packet of the remote protocol.
pub fn packet(body: &str) -> Vec<u8> {
    format!("${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add)).into_bytes()
}
