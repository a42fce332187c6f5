#include "fr_dump/input/common/text_reader.h"

#include <fcntl.h>
#include <rapidjson/encodedstream.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/file.h"
#include "base/text.h"

namespace contprof {
namespace {

constexpr std::size_t kPieceBytes = 64 << 10;
constexpr std::size_t kBytesThatTell = 4;

struct OpenInput {
  FileDescriptor file;
  std::string head;  // taken from a pipe, and not yet passed on
};

// A pipe can be opened and read only once.
std::map<std::string, std::shared_ptr<OpenInput>>& open_pipes() {
  static std::map<std::string, std::shared_ptr<OpenInput>> pipes;
  return pipes;
}

FileDescriptor open_for_reading(const std::string& path) {
  return FileDescriptor(path == "-" ? dup(STDIN_FILENO)
                                    : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
}

}  // namespace

std::string head_of(const std::string& path, std::size_t most_bytes) {
  struct stat status {};
  if ((path == "-" ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status)) != 0) return {};
  std::string bytes(most_bytes, '\0');
  if (S_ISREG(status.st_mode)) {
    bytes.resize(
        std::max<ssize_t>(pread(open_for_reading(path).get(), bytes.data(), most_bytes, 0), 0));
    return bytes;
  }
  if (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode)) return {};
  std::shared_ptr<OpenInput>& pipe = open_pipes()[path];
  if (pipe == nullptr) pipe = std::make_shared<OpenInput>(OpenInput{open_for_reading(path), {}});
  while (pipe->head.size() < most_bytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(pipe->file.get(), bytes.data(), most_bytes));
    if (count <= 0) break;
    pipe->head.append(bytes.data(), count);
  }
  return pipe->head.substr(0, most_bytes);
}

ReadBytes open_input(const std::string& path) {
  const auto pipe = open_pipes().extract(path);
  const auto input = pipe && pipe.mapped()->file
                         ? pipe.mapped()
                         : std::make_shared<OpenInput>(OpenInput{open_for_reading(path), {}});
  if (!input->file) throw_errno("cannot read " + input_name(path));
  if (isatty(input->file.get()) != 0) {
    throw std::runtime_error(input_name(path) +
                             " is a terminal; pipe a trace or a log in, or name its file");
  }
  return [input, name = input_name(path)](char* space, std::size_t size) -> std::size_t {
    if (const std::size_t kept = input->head.copy(space, size); kept != 0) {
      input->head.erase(0, kept);
      return kept;
    }
    const ssize_t count = TEMP_FAILURE_RETRY(read(input->file.get(), space, size));
    if (count < 0) throw_errno("cannot read " + name);
    return count;
  };
}

ReadBytes read_from(std::string_view bytes) {
  return [bytes](char* space, std::size_t size) mutable {
    const std::size_t copied = bytes.copy(space, size);
    bytes.remove_prefix(copied);
    return copied;
  };
}

std::string text_in_head(std::string_view bytes) {
  return std::string(TextReader(read_from(bytes)).next());
}

// It is the byte stream that RapidJSON reads, too.
class TextReader::Decoder {
 public:
  using Ch = char;

  explicit Decoder(TextReader& reader)
      : reader_(reader), piece_(reader.next_bytes()), first_(piece_), units_(*this) {}

  std::string_view next() {
    if (units_.GetType() == rapidjson::kUTF8) {
      // This needs no decoding, which would take as long as all else.
      if (first_.empty()) return reader_.next_bytes();
      const std::string_view text = std::exchange(first_, {}).substr(units_.HasBOM() ? 3 : 0);
      return text.empty() ? next() : text;
    }
    text_.clear();
    while (text_.size() < kPieceBytes && !has_ended_) {
      unsigned code = 0;
      append_utf8(text_, rapidjson::AutoUTF<unsigned>::Decode(units_, &code) ? code : U'\ufffd');
    }
    return text_;
  }

  const char* Peek4() const { return piece_.size() >= kBytesThatTell ? piece_.data() : nullptr; }
  char Take() {
    // A first piece that is too short to tell by is all that there is.
    if (piece_.empty() && first_.size() >= kBytesThatTell) piece_ = reader_.next_bytes();
    has_ended_ = piece_.empty();
    return has_ended_ ? '\0' : std::exchange(piece_, piece_.substr(1)).front();
  }

 private:
  TextReader& reader_;
  std::string_view piece_;
  std::string_view first_;
  bool has_ended_ = false;
  rapidjson::AutoUTFInputStream<unsigned, Decoder> units_;
  std::string text_;
};

TextReader::TextReader(ReadBytes read) : read_(std::move(read)), input_(kPieceBytes, '\0') {
  read_more();
  if (!unread_.starts_with("\x1f\x8b")) return;
  auto stream = std::make_unique<z_stream>();
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  if (inflateInit2(stream.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
  gzip_ = std::move(stream);
  inflated_.resize(kPieceBytes);
}

TextReader::~TextReader() {
  if (gzip_ != nullptr) inflateEnd(gzip_.get());
}

bool TextReader::read_more() {
  std::size_t size = 0;
  while (size < kBytesThatTell && !has_ended_) {
    const std::size_t more = read_(input_.data() + size, input_.size() - size);
    has_ended_ = more == 0;
    size += more;
  }
  unread_ = {input_.data(), size};
  return size != 0;
}

std::string_view TextReader::next_bytes() {
  if (gzip_ != nullptr) return inflate_more();
  if (unread_.empty()) read_more();
  return std::exchange(unread_, {});
}

// gzread() would keep back what it had inflated before an error.
std::string_view TextReader::inflate_more() {
  z_stream& stream = *gzip_;
  stream.next_out = reinterpret_cast<Bytef*>(inflated_.data());
  stream.avail_out = static_cast<uInt>(inflated_.size());
  while (stream.avail_out != 0 && damage_.empty()) {
    const bool has_input = !unread_.empty() || read_more();
    if (is_between_members_) {
      if (!has_input) break;
      while (unread_.starts_with('\0')) unread_.remove_prefix(1);  // padding
      if (unread_.empty()) continue;
      inflateReset(&stream);
    }
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(unread_.data()));
    stream.avail_in = static_cast<uInt>(unread_.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    unread_.remove_prefix(unread_.size() - stream.avail_in);
    is_between_members_ = status == Z_STREAM_END;
    if (status == Z_BUF_ERROR) {
      damage_ = "its gzip data is cut short";
    } else if (status != Z_OK && status != Z_STREAM_END) {
      damage_ = std::string("its gzip data is damaged (") +
                (stream.msg != nullptr ? stream.msg : zError(status)) + ")";
    }
  }
  return {inflated_.data(), inflated_.size() - stream.avail_out};
}

std::string_view TextReader::next() {
  if (decoder_ == nullptr) decoder_ = std::make_unique<Decoder>(*this);
  return decoder_->next();
}

}  // namespace contprof
