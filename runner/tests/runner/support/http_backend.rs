//! A server for the `http` backend, with faults to switch on.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use belay_proto::OwnBackend;

use super::job::user_backend;
use super::state::json;

#[derive(Default)]
pub struct Store {
    pub state: Vec<u8>,
    pub lock: Option<Vec<u8>>,
    pub writes: usize,
    pub authorization: String,
    /// Requests with this method get 403.
    pub forbidden: &'static str,
    /// Like many servers, by default it frees the lock for a request that names none.
    pub unlock_needs_id: bool,
    /// Answers an unlock with 200, and keeps the lock.
    pub ignores_unlock: bool,
    pub drops_connections: bool,
    pub state_once_locked: Option<Vec<u8>>,
    /// The lock of a waiter, who gets it as soon as it is free.
    pub lock_once_unlocked: Option<Vec<u8>>,
    /// Like GitLab, names this user as the holder of every lock.
    pub who: Option<&'static str>,
    /// Takes the next free lock, and answers with 502.
    pub loses_next_grant: bool,
    pub lock_requests: usize,
}

pub struct HttpBackend {
    address: SocketAddr,
    store: Arc<Mutex<Store>>,
}

impl HttpBackend {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Self { address: listener.local_addr().unwrap(), store: Arc::default() };
        let store = Arc::clone(&backend.store);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let store = Arc::clone(&store);
                std::thread::spawn(move || serve(&connection, &store));
            }
        });
        backend
    }

    pub fn config(&self) -> OwnBackend {
        self.config_with(&[])
    }

    pub fn config_with(&self, more: &[(&str, &str)]) -> OwnBackend {
        let url = format!("http://{}/state", self.address);
        let settings =
            [("address", url.as_str()), ("lock_address", &url), ("unlock_address", &url), ("retry_max", "0")];
        user_backend("http", &[&settings, more].concat())
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    pub fn lock_id(&self) -> Option<String> {
        self.store().lock.as_deref().map(id_in)
    }
}

fn id_in(lock: &[u8]) -> String {
    json(lock)["ID"].as_str().unwrap().to_owned()
}

fn serve(mut connection: &TcpStream, store: &Mutex<Store>) -> io::Result<()> {
    let mut reader = BufReader::new(connection);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("Content-Length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let mut store = store.lock().unwrap();
    let Some((method, _)) =
        head.first().and_then(|line| line.split_once(' ')).filter(|_| !store.drops_connections)
    else {
        return Ok(());
    };
    store.authorization = header("Authorization: ").unwrap_or_default().to_owned();
    let (status, reply) = store.answer(method, body);
    write!(
        connection,
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        reply.len()
    )?;
    connection.write_all(&reply)
}

impl Store {
    fn answer(&mut self, method: &str, body: Vec<u8>) -> (u16, Vec<u8>) {
        self.lock_requests += usize::from(method == "LOCK");
        match (method, &self.lock) {
            _ if method == self.forbidden => return (403, Vec::new()),
            ("GET", _) => return (if self.state.is_empty() { 404 } else { 200 }, self.state.clone()),
            ("POST", _) => {
                self.state = body;
                self.writes += 1;
            }
            ("LOCK", Some(holder)) if self.who.is_some() => {
                let mut shown = json(&body);
                shown["ID"] = id_in(holder).into();
                shown["Who"] = self.who.into();
                return (409, shown.to_string().into());
            }
            ("LOCK", Some(holder)) => return (423, holder.clone()),
            ("LOCK", None) => {
                self.lock = Some(body);
                if let Some(state) = self.state_once_locked.take() {
                    self.state = state;
                }
                if std::mem::take(&mut self.loses_next_grant) {
                    return (502, Vec::new());
                }
            }
            ("UNLOCK", Some(holder))
                if self.unlock_needs_id && (body.is_empty() || id_in(&body) != id_in(holder)) =>
            {
                return (409, holder.clone());
            }
            ("UNLOCK", _) if self.ignores_unlock => {}
            ("UNLOCK", _) => self.lock = self.lock_once_unlocked.take(),
            _ => return (405, Vec::new()),
        }
        (200, Vec::new())
    }
}
