package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// issueCertificates makes an authority, and certificates for the servers and a client.
func (d *Deployment) issueCertificates() error {
	ca, err := d.issue("ca", nil, x509.Certificate{
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return err
	}
	_, err = d.issue("server", &ca, x509.Certificate{
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		// Servers are clients of each other.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return err
	}
	client, err := d.issue("client", &ca, x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil {
		return err
	}
	d.CAFile, d.CertFile, d.KeyFile = d.path("ca.crt"), d.path("client.crt"), d.path("client.key")
	d.tls = &tls.Config{ServerName: loopback, RootCAs: x509.NewCertPool()}
	d.tls.RootCAs.AddCert(ca.Leaf)
	if d.opts.ClientCerts {
		d.tls.Certificates = []tls.Certificate{client}
	}
	return nil
}

// issue writes NAME.crt, NAME.key and, with both in it, NAME.pem. With no
// authority the certificate signs itself.
func (d *Deployment) issue(name string, ca *tls.Certificate, template x509.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.Subject = pkix.Name{CommonName: "anylock-" + name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 7)
	if ca == nil {
		ca = &tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, &template, ca.Leaf, key.Public(), ca.PrivateKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	if err := errors.Join(certErr, keyErr,
		os.WriteFile(d.path(name+".crt"), certPEM, 0o600),
		os.WriteFile(d.path(name+".key"), keyPEM, 0o600),
		os.WriteFile(d.path(name+".pem"), slices.Concat(keyPEM, certPEM), 0o600),
	); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certPEM, keyPEM)
}

func (d *Deployment) path(name string) string { return filepath.Join(d.dir, name) }
