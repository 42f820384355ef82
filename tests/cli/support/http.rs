//! Services on loopback that answer every request alike.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

pub struct Mock {
    pub url: String,
    /// Receives one item for each request. In HTTP/1.1, the item is the request's head.
    pub requests: mpsc::Receiver<String>,
}

impl Mock {
    /// Speaks HTTP/1.1. `head` is a status, and any headers.
    pub fn http(head: &str, body: &str) -> Self {
        let len = body.len();
        let reply =
            format!("HTTP/1.1 {head}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n{body}");
        Self::start(move |mut socket, requests| {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = requests.send(head.join("\n"));
            socket.write_all(reply.as_bytes())
        })
    }

    /// Speaks just enough HTTP/2 to fail each gRPC call with `message`.
    pub fn grpc(message: &'static str) -> Self {
        const HEADERS: u8 = 1;
        const SETTINGS: u8 = 4;
        const ENDS_HEADERS_AND_STREAM: u8 = 5;
        let fields = [(":status", "200"), ("grpc-status", "2"), ("grpc-message", message)];
        let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let block = fields.map(|(name, value)| [vec![0], literal(name), literal(value)].concat());
        let block = block.concat();
        Self::start(move |mut socket, requests| {
            socket.read_exact(&mut [0; 24])?;
            socket.write_all(&[0, 0, 0, SETTINGS, 0, 0, 0, 0, 0])?;
            loop {
                let mut head = [0; 9];
                socket.read_exact(&mut head)?;
                let len = u32::from_be_bytes([0, head[0], head[1], head[2]]);
                socket.read_exact(&mut vec![0; len as usize])?;
                if head[3] == HEADERS {
                    let _ = requests.send(String::new());
                    let start = [0, 0, block.len() as u8, HEADERS, ENDS_HEADERS_AND_STREAM];
                    socket.write_all(&[&start, &head[5..], &block].concat())?;
                }
            }
        })
    }

    fn start(
        serve: impl Fn(TcpStream, mpsc::Sender<String>) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for socket in listener.incoming() {
                let serve = serve.clone();
                let sender = sender.clone();
                thread::spawn(move || serve(socket?, sender));
            }
        });
        Self { url, requests }
    }

    /// Returns the environment variables that make a command take this service for S3.
    pub fn as_s3(&self) -> [(&'static str, &str); 3] {
        [
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", "scratch"),
            ("AWS_ENDPOINT_URL", &self.url),
        ]
    }
}
