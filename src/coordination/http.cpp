#include "http.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "safelaunch/util/error.hpp"
#include "sockets.hpp"

namespace safelaunch::coordination {
namespace {

int poll_milliseconds(util::Seconds time) {
  return static_cast<int>(std::clamp(time.count(), 0.0, 1e6) * 1000);
}

/// The first of OpenSSL's errors, which is the deepest.
std::string openssl_reason(const char* otherwise) {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : otherwise;
}

std::string host_of_endpoint(const std::string& endpoint) {
  const std::string host = endpoint.substr(0, endpoint.rfind(':'));
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace

Cancellation::Cancellation() : event_(::eventfd(0, EFD_CLOEXEC)) {
  if (!event_) throw std::system_error(util::last_error());
}

void Cancellation::cancel() { ::eventfd_write(event_.get(), 1); }

bool Cancellation::wait(util::Seconds time) const {
  pollfd event{.fd = event_.get(), .events = POLLIN};
  return ::poll(&event, 1, poll_milliseconds(time)) > 0;
}

TlsContext make_tls_context(const plan::EtcdAccess& access) {
  if (!access.tls) return nullptr;
  TlsContext context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  const auto require = [](bool worked, std::string_view name, const std::string& file) {
    if (worked) return;
    throw util::UsageError(
        fmt::format("--rdzv-conf {}={} cannot be used: {}", name, file, openssl_reason("it is not PEM")));
  };
  require(context != nullptr, "protocol", "https");
  auto* tls = context.get();
  SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
  SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, nullptr);
  // A key with a pass phrase must fail, and not ask at the terminal.
  SSL_CTX_set_default_passwd_cb(tls, [](char*, int, int, void*) { return 0; });
  if (access.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(tls);
    // A statically linked OpenSSL does not know where this distribution keeps them.
    for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"})
      SSL_CTX_load_verify_locations(tls, file, nullptr);
    ERR_clear_error();
  } else {
    require(SSL_CTX_load_verify_locations(tls, access.ca_file.c_str(), nullptr) == 1, "ca_cert",
            access.ca_file);
  }
  if (access.certificate_file.empty()) return context;
  const auto& key = access.key_file.empty() ? access.certificate_file : access.key_file;
  require(SSL_CTX_use_certificate_chain_file(tls, access.certificate_file.c_str()) == 1, "ssl_cert",
          access.certificate_file);
  require(SSL_CTX_use_PrivateKey_file(tls, key.c_str(), SSL_FILETYPE_PEM) == 1, "ssl_cert_key", key);
  return context;
}

HttpClient::HttpClient(std::string endpoint, TlsContext tls, const Cancellation& cancellation)
    : endpoint_(std::move(endpoint)), tls_(std::move(tls)), cancellation_(cancellation) {}

void HttpClient::await(util::Seconds patience) {
  BIO* stream = stream_.get();
  if (BIO_should_retry(stream) == 0) {
    SSL* tls = nullptr;
    if (tls_) BIO_get_ssl(stream, &tls);
    if (const auto result = tls != nullptr ? SSL_get_verify_result(tls) : X509_V_OK; result != X509_V_OK) {
      ERR_clear_error();
      throw HttpError(
          fmt::format("its certificate is not trusted ({})", X509_verify_cert_error_string(result)), true);
    }
    // Reasons from 1000 on are alerts, with which the server turns us down.
    const auto code = ERR_peek_error();
    const bool lasting =
        ERR_GET_LIB(code) == ERR_LIB_SSL &&
        (ERR_GET_REASON(code) >= SSL_AD_REASON_OFFSET || ERR_GET_REASON(code) == SSL_R_WRONG_VERSION_NUMBER);
    throw HttpError((lasting ? "TLS failed: " : "") + openssl_reason("the connection closed"), lasting);
  }
  std::array<pollfd, 2> events = {
      {{.fd = static_cast<int>(BIO_get_fd(stream, nullptr)),
        .events = static_cast<short>(BIO_should_read(stream) != 0 ? POLLIN : POLLOUT)},
       {.fd = cancellation_.fd(), .events = POLLIN}}};
  if (::poll(events.data(), events.size(), poll_milliseconds(patience)) == 0) throw HttpError("no answer");
  if (events[1].revents != 0) throw HttpError("cancelled");
}

void HttpClient::connect(util::Seconds patience) {
  stream_ = {tls_ ? BIO_new_ssl_connect(tls_.get()) : BIO_new(BIO_s_connect()), BIO_free_all};
  BIO* stream = stream_.get();
  if (stream == nullptr) throw HttpError(openssl_reason("out of memory"));
  BIO_set_conn_hostname(stream, endpoint_.c_str());
  BIO_set_conn_mode(stream, BIO_SOCK_NONBLOCK | BIO_SOCK_NODELAY);
  if (tls_) {
    SSL* tls = nullptr;
    BIO_get_ssl(stream, &tls);
    const auto host = host_of_endpoint(endpoint_);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host.c_str()) != 1) {
      SSL_set1_host(tls, host.c_str());
      SSL_set_tlsext_host_name(tls, host.c_str());
    }
  }
  while (BIO_do_connect(stream) <= 0) await(patience);
  note_own_address();
}

void HttpClient::note_own_address() {
  const auto fd = static_cast<int>(BIO_get_fd(stream_.get(), nullptr));
  ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  tcp::endpoint own;
  auto size = static_cast<socklen_t>(own.capacity());
  if (::getsockname(fd, own.data(), &size) == 0 && !unmapped(own.address()).is_loopback())
    own_address_ = unmapped(own.address()).to_string();
}

unsigned HttpClient::post(const std::string& path, const std::string& body, util::Seconds patience,
                          const Sink& sink) {
  const std::string request = fmt::format(
      "POST {} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}", path,
      endpoint_, body.size(), body);
  try {
    if (!stream_) connect(patience);
    for (std::string_view rest = request; !rest.empty();) {
      const int count = BIO_write(stream_.get(), rest.data(), static_cast<int>(rest.size()));
      count > 0 ? rest.remove_prefix(static_cast<size_t>(count)) : await(patience);
    }
    return read_response(patience, sink);
  } catch (...) {
    stream_.reset();
    throw;
  }
}

unsigned HttpClient::read_response(util::Seconds patience, const Sink& sink) {
  namespace http = boost::beast::http;
  http::response_parser<http::string_body> parser;
  parser.eager(true);
  parser.body_limit(uint64_t{1} << 31);
  std::string unparsed;
  bool wanted = true;
  while (!parser.is_done() && wanted) {
    std::array<char, 65536> buffer;
    const int count = BIO_read(stream_.get(), buffer.data(), buffer.size());
    if (count <= 0) {
      await(patience);
      continue;
    }
    unparsed.append(buffer.data(), static_cast<size_t>(count));
    for (ErrorCode error; !unparsed.empty() && !error && !parser.is_done();) {
      unparsed.erase(0, parser.put(asio::const_buffer(unparsed.data(), unparsed.size()), error));
      if (error == http::error::body_limit)
        throw HttpError("its answer is larger than 2 GiB, which is the limit");
      if (error && error != http::error::need_more) throw HttpError("its answer is not HTTP");
    }
    wanted = sink(std::exchange(parser.get().body(), {}));
  }
  if (!parser.is_done() || !parser.keep_alive()) stream_.reset();
  return parser.get().result_int();
}

}  // namespace safelaunch::coordination
