mod caching;
mod handshake;
