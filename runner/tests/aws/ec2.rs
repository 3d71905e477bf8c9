//! One region of moto's EC2, behind a proxy that can hold a reply.

use std::io::{Read, Write};
use std::net::TcpStream as BlockingStream;

use belay_test_support::moto::Moto;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Armed,
    Holding,
    Released,
}

pub struct Ec2 {
    moto: String,
    proxy: String,
    region: String,
    hold: watch::Sender<Hold>,
}

impl Ec2 {
    /// moto carries out a request that contains `held`, but its reply waits for [`Self::release`].
    pub async fn start(region: &str, held: Option<&'static str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = listener.local_addr().unwrap().to_string();
        let moto = Moto::shared().await.address().to_owned();
        let hold = watch::Sender::new(Hold::Armed);
        let ec2 = Self { moto: moto.clone(), proxy, region: region.to_owned(), hold: hold.clone() };
        // moto loads its EC2 service at the first request, so that request must not be the provider's.
        assert_eq!(ec2.vpcs(), 0);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, moto.clone(), held, hold.clone()));
            }
        });
        ec2
    }

    pub fn provider(&self) -> String {
        belay_test_support::moto::aws_provider(&format!("http://{}", self.proxy), &self.region)
    }

    pub fn is_holding(&self) -> bool {
        *self.hold.borrow() == Hold::Holding
    }

    pub fn release(&self) {
        self.hold.send_replace(Hold::Released);
    }

    /// The region's default VPC is not counted, and `subnets` does not count its subnets.
    pub fn vpcs(&self) -> usize {
        self.describe("Vpcs").matches("<isDefault>false<").count()
    }

    pub fn subnets(&self) -> usize {
        self.describe("Subnets").matches("<defaultForAz>false<").count()
    }

    fn describe(&self, things: &str) -> String {
        let Self { moto, region, .. } = self;
        let mut connection = BlockingStream::connect(moto).unwrap();
        let request = format!(
            "GET /?Action=Describe{things}&Version=2016-11-15 HTTP/1.0\r\nHost: {moto}\r\nAuthorization: \
             AWS4-HMAC-SHA256 Credential=test/20260101/{region}/ec2/aws4_request, SignedHeaders=host, \
             Signature=0\r\n\r\n"
        );
        connection.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(&format!("<Describe{things}Response")), "{reply}");
        reply
    }
}

async fn relay(
    mut client: TcpStream,
    moto: String,
    held: Option<&str>,
    hold: watch::Sender<Hold>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(moto).await?;
    let mut request = String::new();
    let mut up = [0; 4096];
    let mut down = [0; 4096];
    loop {
        tokio::select! {
            count = client.read(&mut up) => {
                let sent @ [_, ..] = &up[..count?] else { return Ok(()) };
                request += &String::from_utf8_lossy(sent);
                server.write_all(sent).await?;
            }
            count = server.read(&mut down) => {
                let reply @ [_, ..] = &down[..count?] else { return Ok(()) };
                if held.is_some_and(|words| request.contains(words)) && *hold.borrow() == Hold::Armed {
                    hold.send_replace(Hold::Holding);
                    hold.subscribe().wait_for(|hold| *hold == Hold::Released).await.unwrap();
                }
                client.write_all(reply).await?;
            }
        }
    }
}
