mod between;
mod during;
mod lease_model;
mod stored_format;
