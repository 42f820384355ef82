//! A stand-in for Intel: its certificates, its collateral, and one platform that it has certified.

use std::time::Duration;

use dcap_qvl::{INTEL_QE_VENDOR_ID, QuoteCollateralV3};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    CustomExtension, DnType, IsCa, KeyIdMethod, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    date_time_ymd,
};
use ring::digest::{SHA256, digest};
use serde_json::json;
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, DERWriterSeq};

use super::world::{World, sign};
use crate::measurement::{DEBUG, Measurement};
use crate::policy::date;

pub const DAY: u64 = 86_400;
const MONTH: u64 = 30 * DAY;
const EVALUATION: u32 = 17;
const SGX_EXTENSION: [u64; 7] = [1, 2, 840, 113741, 1, 13, 1];

/// The length of an enclave's report without its data, and the offsets of two fields.
const REPORT_HEAD_LEN: usize = 320;
const ATTRIBUTES_AT: usize = 48;
const MEASUREMENT_AT: usize = 64;

type Issuer = CertifiedIssuer<'static, KeyPair>;

pub struct Intel {
    root: Issuer,
    /// The CA of the platforms.
    platforms: Issuer,
    platform: Issuer,
    /// It signs the collateral.
    signer: Issuer,
}

#[derive(Clone, Copy)]
pub struct Enclave {
    pub measurement: Measurement,
    pub is_debug: bool,
}

/// The Unix time at which each part of the collateral is issued.
#[derive(Clone, Copy)]
pub struct Dates {
    pub platform: u64,
    pub quoting_enclave: u64,
    pub revocations: u64,
    pub root_revocations: u64,
}

impl Enclave {
    pub fn of(measurement: Measurement) -> Self {
        Self { measurement, is_debug: false }
    }
}

impl Dates {
    pub fn all(time: u64) -> Self {
        Self { platform: time, quoting_enclave: time, revocations: time, root_revocations: time }
    }
}

impl Intel {
    pub fn generate() -> Self {
        let issue = |params, ca: &Issuer| Issuer::signed_by(params, new_key(), ca).unwrap();
        let root = Issuer::self_signed(ca("root"), new_key()).unwrap();
        let platforms = issue(ca("platforms"), &root);
        let mut platform = named("platform");
        platform.custom_extensions =
            vec![CustomExtension::from_oid_content(&SGX_EXTENSION, sgx_extension())];
        Self {
            platform: issue(platform, &platforms),
            signer: issue(named("signer"), &root),
            platforms,
            root,
        }
    }

    /// The world of a process that runs as `enclave` on the platform.
    pub fn world(&self, enclave: Enclave) -> World {
        // These are the version 3, ECDSA on P-256, SGX, and two security versions.
        let header =
            [&[3, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0][..], &INTEL_QE_VENDOR_ID, &[0; 20]].concat();
        let mut report = [0; REPORT_HEAD_LEN];
        report[ATTRIBUTES_AT] = if enclave.is_debug { DEBUG } else { 0 };
        report[MEASUREMENT_AT..][..32].copy_from_slice(&enclave.measurement.0);

        // The quoting enclave's own report vouches for the attestation key.
        let key = new_key();
        let (point, salt) = (&key.public_key_raw()[1..], [0; 32]);
        let hash = digest(&SHA256, &[point, &salt].concat());
        let voucher = [&[0; REPORT_HEAD_LEN], hash.as_ref(), &[0; 32]].concat();
        let signature = sign(&self.platform.key().serialize_der(), &voucher);
        let chain = [self.platform.pem(), self.platforms.pem(), self.root.pem()].concat();
        let (salt_len, kind_of_chain) = (32u16.to_le_bytes(), 5u16.to_le_bytes());
        let chain_len = (chain.len() as u32).to_le_bytes();
        let tail = [
            point,
            &voucher,
            &signature,
            &salt_len,
            &salt,
            &kind_of_chain,
            &chain_len,
            chain.as_bytes(),
        ];
        World {
            root: self.root.der().to_vec(),
            key: key.serialize_der(),
            head: [&header[..], &report].concat(),
            tail: tail.concat(),
            replayed: Vec::new(),
        }
    }

    /// Collateral by which the platform is up to date.
    pub fn collateral(&self, dates: Dates) -> QuoteCollateralV3 {
        let level =
            |tcb| json!([{ "tcb": tcb, "tcbDate": date(0).to_string(), "tcbStatus": "UpToDate" }]);
        let dated = |mut document: serde_json::Value, time| {
            document["issueDate"] = date(time).to_string().into();
            document["nextUpdate"] = date(time + MONTH).to_string().into();
            document["tcbEvaluationDataNumber"] = EVALUATION.into();
            document.to_string()
        };
        let zeros = |bytes: usize| "00".repeat(bytes);
        let platform = json!({
            "id": "SGX", "version": 3, "fmspc": zeros(6), "pceId": zeros(2), "tcbType": 0,
            "tcbLevels": level(json!({ "sgxtcbcomponents": vec![json!({ "svn": 0 }); 16], "pcesvn": 0 })),
        });
        let quoting_enclave = json!({
            "id": "QE", "version": 2, "miscselect": zeros(4), "miscselectMask": zeros(4),
            "attributes": zeros(16), "attributesMask": zeros(16), "mrsigner": zeros(32), "isvprodid": 0,
            "tcbLevels": level(json!({ "isvsvn": 0 })),
        });
        let tcb_info = dated(platform, dates.platform);
        let qe_identity = dated(quoting_enclave, dates.quoting_enclave);
        let (key, chain) =
            (self.signer.key().serialize_der(), self.signer.pem() + &self.root.pem());
        QuoteCollateralV3 {
            pck_crl_issuer_chain: self.platforms.pem() + &self.root.pem(),
            root_ca_crl: empty_list(&self.root, dates.root_revocations, 365 * DAY),
            pck_crl: empty_list(&self.platforms, dates.revocations, MONTH),
            tcb_info_issuer_chain: chain.clone(),
            tcb_info_signature: sign(&key, tcb_info.as_bytes()),
            tcb_info,
            qe_identity_issuer_chain: chain,
            qe_identity_signature: sign(&key, qe_identity.as_bytes()),
            qe_identity,
            pck_certificate_chain: None,
        }
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("simulated {name}"));
    params
}

/// DCAP knows no other curve.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

fn ca(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn empty_list(issuer: &Issuer, time: u64, life: u64) -> Vec<u8> {
    let at = |time| date_time_ymd(1970, 1, 1) + Duration::from_secs(time);
    let params = CertificateRevocationListParams {
        this_update: at(time),
        next_update: at(time + life),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: Vec::new(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    params.signed_by(issuer).unwrap().der().to_vec()
}

/// The platform's id, its security versions, the ids of its certification enclave and of its family,
/// and its type. All of them are zero.
fn sgx_extension() -> Vec<u8> {
    fn field(fields: &mut DERWriterSeq<'_>, path: &[u64], value: impl FnOnce(DERWriter<'_>)) {
        fields.next().write_sequence(|pair| {
            pair.next().write_oid(&ObjectIdentifier::new([&SGX_EXTENSION, path].concat()));
            value(pair.next());
        });
    }
    yasna::construct_der(|der| {
        der.write_sequence(|fields| {
            field(fields, &[1], |der| der.write_bytes(&[0; 16]));
            field(fields, &[2], |der| {
                der.write_sequence(|versions| {
                    field(versions, &[2, 17], |der| der.write_u8(0));
                    field(versions, &[2, 18], |der| der.write_bytes(&[0; 16]));
                });
            });
            field(fields, &[3], |der| der.write_bytes(&[0; 2]));
            field(fields, &[4], |der| der.write_bytes(&[0; 6]));
            field(fields, &[5], |der| der.write_enum(0));
        });
    })
}
