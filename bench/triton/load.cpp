// Clients that each send a request over HTTP as soon as their last is answered, and check every answer.
//
//   load PORT MODEL CLIENTS SECONDS BODIES [EXPECTED DISTANCE]
//
// BODIES has a request's JSON on each line. EXPECTED has the floats that end the answer to each, and an answer further
// than DISTANCE from them is wrong. It prints one line of JSON.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kWarmUp(300);

struct Plan {
  int port = 0;
  std::vector<std::string> requests;
  std::string expected;
  double distance = 0;
  Clock::time_point start, end;
};

struct Tally {
  std::vector<double> milliseconds;
  int failed = 0;
  int wrong = 0;
};

/// False if the connection ends first.
bool exchange(int socket, const std::string& request, std::string& answer) {
  if (send(socket, request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) return false;
  answer.clear();
  char buffer[16384];
  for (size_t whole = std::string::npos; answer.size() < whole;) {
    const ssize_t count = recv(socket, buffer, sizeof buffer, 0);
    if (count <= 0) return false;
    answer.append(buffer, count);
    const size_t body = answer.find("\r\n\r\n"), length = answer.find("\nContent-Length:");
    if (body != std::string::npos && length < body) whole = body + 4 + std::atol(&answer[length + 16]);
  }
  return true;
}

bool is_right(const Plan& plan, size_t index, const std::string& answer) {
  const size_t bytes = plan.expected.size() / plan.requests.size();
  if (answer.size() < bytes) return false;
  double squares = 0;
  for (size_t at = 0; at < bytes; at += sizeof(float)) {
    float got = 0, wanted = 0;
    std::memcpy(&got, &answer[answer.size() - bytes + at], sizeof got);
    std::memcpy(&wanted, &plan.expected[index * bytes + at], sizeof wanted);
    squares += (got - wanted) * (got - wanted);
  }
  return squares <= plan.distance * plan.distance;
}

void be_a_client(const Plan& plan, unsigned seed, Tally& tally) {
  const int socket = ::socket(AF_INET, SOCK_STREAM, 0), on = 1;
  const sockaddr_in address = {AF_INET, htons(plan.port), {htonl(INADDR_LOOPBACK)}, {}};
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  bool is_open = connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  std::mt19937 random(seed);
  std::string answer;
  for (Clock::time_point sent; is_open && (sent = Clock::now()) < plan.end;) {
    const size_t index = random() % plan.requests.size();
    is_open = exchange(socket, plan.requests[index], answer);
    const Clock::time_point answered = Clock::now();
    if (is_open && !answer.starts_with("HTTP/1.1 200"))
      ++tally.failed;
    else if (is_open && !is_right(plan, index, answer))
      ++tally.wrong;
    else if (is_open && plan.start <= answered && answered < plan.end)
      tally.milliseconds.push_back(std::chrono::duration<double, std::milli>(answered - sent).count());
  }
  tally.failed += is_open ? 0 : 1;
  close(socket);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6 && argc != 8) return 2;
  Plan plan = {.port = std::atoi(argv[1])};
  std::ifstream bodies(argv[5]);
  for (std::string body; std::getline(bodies, body);) {
    plan.requests.push_back("POST /v2/models/" + std::string(argv[2]) + "/infer HTTP/1.1\r\nHost: localhost\r\n" +
                            "Content-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body);
  }
  if (argc == 8) {
    std::ifstream expected(argv[6], std::ios::binary);
    plan.expected.assign(std::istreambuf_iterator<char>(expected), {});
    plan.distance = std::atof(argv[7]);
  }
  if (plan.requests.empty() || (argc == 8 && plan.expected.empty())) return 2;
  const double seconds = std::atof(argv[4]);
  plan.start = Clock::now() + kWarmUp;
  plan.end = plan.start + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));

  std::vector<Tally> tallies(std::atoi(argv[3]));
  {
    std::vector<std::jthread> clients;
    for (unsigned i = 0; i < tallies.size(); ++i) clients.emplace_back([&, i] { be_a_client(plan, i, tallies[i]); });
  }
  Tally all;
  for (const Tally& tally : tallies) {
    all.milliseconds.insert(all.milliseconds.end(), tally.milliseconds.begin(), tally.milliseconds.end());
    all.failed += tally.failed;
    all.wrong += tally.wrong;
  }
  std::ranges::sort(all.milliseconds);
  const auto at = [&](double share) {
    return all.milliseconds.empty() ? 0 : all.milliseconds[share * all.milliseconds.size()];
  };
  std::printf("{\"per_second\": %.0f, \"p50_ms\": %.2f, \"p99_ms\": %.2f, \"failed\": %d, \"wrong\": %d}\n",
              all.milliseconds.size() / seconds, at(0.5), at(0.99), all.failed, all.wrong);
}
